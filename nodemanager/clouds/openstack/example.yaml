# nodemanager on OpenStack. Change the lines marked CHANGE, then run `nodemanager check` and `doctor`.

cluster: hpc                       # tags every VM and starts every node name
state_dir: /var/lib/nodemanager

clouds:
  site:
    provider: openstack
    profile: openstack             # CHANGE: an entry in clouds.yaml; leave it out to use the OS_ variables
    # region: RegionOne

limits:                            # over all pools, counting every VM that may be billed
  max_nodes: 10
  max_price_per_hour: 5

pools:
  cpu:
    cloud: site
    features: [pool_cpu]           # `nodemanager slurm-conf` turns this into a partition
    launch:
      image: 00000000-0000-0000-0000-000000000000  # CHANGE: an image with cloud-init, slurmd and the munge key
      # networks: [00000000-0000-0000-0000-000000000000]  # needed if the project has several
      # security_groups: [cluster] # must let the controller and the nodes reach each other
      # zones: [nova]              # in order of preference
      # key_name: admin
      # disk: 100GiB               # boot from a volume
      # placement: mpi             # a server group
      # extra: {"os:scheduler_hints": {rack: r12}}
    boot:
      orphan_timeout: 2h           # with the daemon dead, a VM without jobs powers itself off after this
      # conf_server: head.internal # if the image has no slurm.conf
      # before_join: mount /home
    sizes:                         # CHANGE: flavors. Where nothing is billed, prices still rank them
      m1.medium: {cpus: 2, memory: 4GiB, price: 0.1}
      m1.xlarge: {cpus: 8, memory: 16GiB, price: 0.4}
