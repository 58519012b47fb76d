# gcloud iam roles create nodemanager --project PROJECT --file gce-role.yaml
# Grant it with the condition in gce-condition.yaml, or it reaches every VM in the project.
# With `service_account`, also grant roles/iam.serviceAccountUser on that one account.
title: nodemanager
stage: GA
includedPermissions:
  - compute.instances.list
  - compute.instances.create
  - compute.instances.delete
  - compute.instances.getSerialPortOutput
  - compute.regions.get
  - compute.zoneOperations.get
  - compute.zoneOperations.list
  # For launches.
  - compute.disks.create
  - compute.disks.setLabels
  - compute.images.useReadOnly
  - compute.instanceTemplates.get
  - compute.instanceTemplates.useReadOnly
  - compute.instances.setLabels
  - compute.instances.setMetadata
  - compute.instances.setServiceAccount
  - compute.instances.setTags
  - compute.resourcePolicies.use
  - compute.subnetworks.use
  - compute.subnetworks.useExternalIp
  # For `catalog`, `doctor` and `sizes`. Prices need no permission, but the Cloud Billing API must be enabled.
  - compute.acceleratorTypes.get
  - compute.advice.capacityHistory
  - compute.images.get
  - compute.images.getFromFamily
  - compute.machineTypes.list
  - compute.projects.get
  - compute.reservations.get
  - compute.resourcePolicies.get
  - compute.subnetworks.get
