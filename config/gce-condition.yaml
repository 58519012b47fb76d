# Limits the role in gce-role.yaml to this cluster's VMs. Put your `cluster` in place of hpc, twice. Then:
# gcloud projects add-iam-policy-binding PROJECT --member serviceAccount:EMAIL \
#     --role projects/PROJECT/roles/nodemanager --condition-from-file gce-condition.yaml
# Google checks a bulk insert against the name unusedName, which no VM can have.
title: nodemanager-hpc
expression: >-
  resource.type != "compute.googleapis.com/Instance"
  || resource.name.extract("/instances/{name}").startsWith("hpc-")
  || resource.name.endsWith("/instances/unusedName")
