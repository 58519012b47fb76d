# gcloud iam roles create nodemanager --project PROJECT --file gce-role.yaml
# With `service_account`, also grant roles/iam.serviceAccountUser on that one account.
title: nodemanager
stage: GA
includedPermissions:
  - compute.instances.list
  - compute.instances.create
  - compute.instances.delete
  - compute.instances.getSerialPortOutput
  - compute.zoneOperations.get
  # For launches.
  - compute.disks.create
  - compute.disks.setLabels
  - compute.images.useReadOnly
  - compute.instanceTemplates.useReadOnly
  - compute.instances.setLabels
  - compute.instances.setMetadata
  - compute.instances.setServiceAccount
  - compute.instances.setTags
  - compute.subnetworks.use
  - compute.subnetworks.useExternalIp
  # For `catalog`, `doctor` and `sizes`. Prices need no permission, but the Cloud Billing API must be enabled.
  - compute.advice.capacityHistory
  - compute.images.get
  - compute.images.getFromFamily
  - compute.instanceTemplates.get
  - compute.machineTypes.list
  - compute.subnetworks.get
