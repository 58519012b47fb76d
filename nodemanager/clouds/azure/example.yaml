# nodemanager on Azure. Change the lines marked CHANGE, then run `nodemanager check` and `doctor`.

cluster: hpc                       # tags every VM and starts every node name
state_dir: /var/lib/nodemanager

clouds:
  azure:
    provider: azure
    subscription: 00000000-0000-0000-0000-000000000000  # CHANGE
    resource_group: hpc-nodes      # CHANGE: a group for these VMs alone
    location: eastus               # CHANGE
    # Credentials come from AZURE_TENANT_ID, _CLIENT_ID and _CLIENT_SECRET, or this host's managed identity.

limits:                            # over all pools, counting every VM that may be billed
  max_nodes: 10
  max_price_per_hour: 5

pools:
  cpu:
    cloud: azure
    features: [pool_cpu]           # `nodemanager slurm-conf` turns this into a partition
    launch:
      # CHANGE: a generalized image with cloud-init, slurmd, the munge key and curl. Give each of its
      # versions one replica for every 20 VMs that boot at once
      image: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/hpc/providers/Microsoft.Compute/galleries/hpc/images/slurm-node
      # CHANGE: a subnet from which the controller can be reached. Downloads need a NAT gateway on it
      subnet: /subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/hpc/providers/Microsoft.Network/virtualNetworks/hpc/subnets/nodes
      ssh_key: ssh-ed25519 AAAA    # CHANGE: the administrator's public key
      # zones: [1, 2, 3]           # in order of preference
      # accelerated_networking: true
      # placement: mpi             # a proximity placement group, for jobs of several nodes
      # reservation: prepaid       # a capacity reservation group, which is filled first
      # extra: {properties: {securityProfile: {encryptionAtHost: true}}}
      # disk: 100GiB
      # tags: {team: genomics}
    boot:
      orphan_timeout: 2h           # with the daemon dead, a VM without jobs powers itself off after this.
                                   # Azure bills it all the same, until the daemon returns
      # conf_server: head.internal # if the image has no slurm.conf
      # before_join: mount /home
    # markets: [spot, on_demand]   # spot is cheaper, and the cloud may take it back
    # steer_jobs: true             # keep long jobs off spot nodes, by adding to their constraints
    catalog:                       # the cloud's sizes at its current prices; or list your own under `sizes`
      match: "Standard_[DE]*s_v[45]"    # `nodemanager sizes` lists them all
      exclude: ["Standard_?C*", "*-*"]  # confidential VMs, and sizes with some of their CPUs turned off
      max_cpus: 32
      # architecture: arm64        # that of the image; x86_64 by default
