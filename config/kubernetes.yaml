# nodemanager for a Kubernetes cluster, here on OpenStack; any provider will do.
# Change the lines marked CHANGE, run `nodemanager check`, and go on as docs/kubernetes.md says.

cluster: apps                      # tags every VM and starts every node name
state_dir: /var/lib/nodemanager

scheduler:
  type: kubernetes
  kubeconfig: /etc/nodemanager/kubeconfig  # CHANGE; the chart leaves it out

clouds:
  site: {provider: openstack, profile: openstack}  # CHANGE

limits:
  max_nodes: 20

pools:
  general:
    cloud: site
    features: [team=web]           # node labels
    launch: {image: 00000000-0000-0000-0000-000000000000}  # CHANGE
    boot: &boot
      # CHANGE. Any pod on the VM may be able to read this, so take the token from the image or a vault.
      join: |
        echo "KUBELET_EXTRA_ARGS=$NODEMANAGER_KUBELET_ARGS" > /etc/default/kubelet
        kubeadm join --node-name "$NODEMANAGER_NODE" --discovery-file /etc/kubernetes/join.conf
    sizes:                         # CHANGE
      m1.large: {cpus: 4, memory: 8GiB, reserved_cpus: 0.1, price: 0.2}

  pinned:
    cloud: site
    launch: {image: 00000000-0000-0000-0000-000000000000}  # CHANGE
    boot: *boot
    kubelet:                       # describes the image's kubelet; only `taints` is passed to it
      taints: ["dedicated=pinned:NoSchedule"]
      cpu_manager_policy: static
      full_pcpus_only: true
      topology_manager_policy: single-numa-node
    sizes:                         # CHANGE
      g1.2numa: {cpus: 32, cores: 16, numa_nodes: 2, reserved_cpus: 2, memory: 128GiB, gpus: 2, price: 3.1}
