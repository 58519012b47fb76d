# nodemanager on Amazon EC2. Change the lines marked CHANGE, then run `nodemanager check` and `doctor`.

cluster: hpc                       # tags every VM and starts every node name
state_dir: /var/lib/nodemanager

clouds:
  aws:
    provider: ec2
    region: us-east-1              # CHANGE
    # Credentials come from the environment, ~/.aws or this host's role.
    # profile: batch

limits:                            # over all pools, counting every VM that may be billed
  max_nodes: 10
  max_price_per_hour: 5

pools:
  cpu:
    cloud: aws
    features: [pool_cpu]           # `nodemanager slurm-conf` turns this into a partition
    launch:
      image: ami-0123456789abcdef0 # CHANGE: an image with slurmd, the munge key and curl
      # subnets: [subnet-0aaa, subnet-0bbb]  # in order of preference; else the default VPC
      # security_groups: [sg-0ccc]           # must let the controller and the nodes reach each other
      # instance_profile: compute-node
      # placement: mpi                       # a cluster placement group, with EFA where the size has it
      # extra: {EbsOptimized: true}          # any parameter of RunInstances; or set `launch_template`
      # disk: 100GiB
      # tags: {team: genomics}
    boot:
      orphan_timeout: 2h           # with the daemon dead, a VM without jobs powers itself off after this
      # conf_server: head.internal # if the image has no slurm.conf
      # before_join: mount /home
    # markets: [spot, on_demand]   # spot is cheaper, and the cloud may take it back
    # steer_jobs: true             # keep long jobs off spot nodes, by adding to their constraints
    catalog:                       # the cloud's sizes at its current prices; or list your own under `sizes`
      match: [c6a.*, c7i.*, m6a.*, m7i.*, r6a.*, r7i.*]  # `nodemanager sizes` lists them all
      max_cpus: 32
      # exclude: "*.large"
      # architecture: arm64        # that of the image; x86_64 by default
