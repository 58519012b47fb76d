apiVersion: v2
name: nodemanager
description: Boots the cloud VMs that unschedulable pods need, and shuts them down when nothing wants them
type: application
version: 0.1.0
appVersion: "0.1.0"
