# nodemanager on Google Cloud. Change the lines marked CHANGE, then run `nodemanager check` and `doctor`.

cluster: hpc                       # tags every VM and starts every node name
state_dir: /var/lib/nodemanager

clouds:
  google:
    provider: gce
    project: my-project            # CHANGE
    region: us-central1            # CHANGE
    # Credentials come from GOOGLE_APPLICATION_CREDENTIALS, gcloud's login or this host's service account.

limits:                            # over all pools, counting every VM that may be billed
  max_nodes: 10
  max_price_per_hour: 5

pools:
  cpu:
    cloud: google
    features: [pool_cpu]           # `nodemanager slurm-conf` turns this into a partition
    launch:
      zones: [us-central1-a, us-central1-b]  # CHANGE: in order of preference
      image: family/slurm-node     # CHANGE: an image with slurmd, the munge key and curl
      # subnetwork: cluster        # else the default network; without Cloud NAT, VMs cannot reach the internet
      # network_tags: [compute]
      # service_account: node@my-project.iam.gserviceaccount.com
      # instance_template: compute-node      # for metadata and more disks
      # disk: 100GiB
      # accelerator: nvidia-tesla-t4         # for a pool with `sizes`: attached to those that have `gpus`
      # labels: {team: genomics}
      # placement: close           # a compact placement policy, with gVNIC and Tier_1 networking
      # reservation: prepaid       # VMs go only into this reservation, and the pool is filled first
      # extra: {advancedMachineFeatures: {enableNestedVirtualization: true}}  # more `instanceProperties`
    boot:
      orphan_timeout: 2h           # with the daemon dead, a VM without jobs powers itself off after this
      # conf_server: head.internal # if the image has no slurm.conf
      # before_join: mount /home
    # markets: [spot, on_demand]   # spot is cheaper, and the cloud may take it back
    # steer_jobs: true             # keep long jobs off spot nodes, by adding to their constraints
    catalog:                       # the cloud's sizes at its current prices; or list your own under `sizes`
      match: [e2-*, n2-*, n2d-*]   # `nodemanager sizes` lists them all
      exclude: "*-highcpu-*"       # these have only 1 GiB for each CPU
      max_cpus: 32
      # architecture: arm64        # that of the image; x86_64 by default
