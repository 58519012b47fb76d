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
      # subnetwork: cluster        # else the default network; VMs get no external address
      # network_tags: [compute]
      # service_account: node@my-project.iam.gserviceaccount.com
      # instance_template: compute-node      # for anything that has no key here
      # disk: 100GiB
      # accelerator: nvidia-tesla-t4         # attached to sizes that have `gpus`
      # labels: {team: genomics}
    boot:
      orphan_timeout: 2h           # with the daemon dead, a VM without jobs powers itself off after this
      # conf_server: head.internal # if the image has no slurm.conf
      # before_join: mount /home
    # markets: [spot, on_demand]   # spot applies to sizes that have a spot_price
    sizes:                         # `nodemanager sizes` lists more; CHANGE prices to your region's
      n2-standard-2: {cpus: 2, memory: 8GiB, price: 0.097}
      n2-standard-8: {cpus: 8, memory: 32GiB, price: 0.388}
      n2-highmem-8: {cpus: 8, memory: 64GiB, price: 0.524}
