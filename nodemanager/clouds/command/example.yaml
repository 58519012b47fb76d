# nodemanager on any cloud or machine room, through a program of yours.
# Change the lines marked CHANGE, then run `nodemanager check` and `doctor`.

cluster: hpc                       # tags every VM and starts every node name
state_dir: /var/lib/nodemanager

clouds:
  site:
    provider: command
    # It gets one more argument (list, launch or terminate) and JSON on stdin: see docs/providers.md.
    command: [/usr/local/bin/site-cloud]  # CHANGE
    timeout: 60s                   # after this its process group is killed

limits:                            # over all pools, counting every VM that may be billed
  max_nodes: 10

pools:
  cpu:
    cloud: site
    features: [pool_cpu]           # `nodemanager slurm-conf` turns this into a partition
    # launch: {image: slurm-node}  # any keys; your program gets them as `launch`
    boot:
      orphan_timeout: 2h           # with the daemon dead, a VM without jobs powers itself off after this
      # conf_server: head.internal # if the image has no slurm.conf
      # before_join: mount /home
    sizes:                         # CHANGE. Where nothing is billed, prices still say which size to prefer
      small: {cpus: 2, memory: 4GiB, price: 0.1}
      large: {cpus: 8, memory: 32GiB, price: 0.5}
