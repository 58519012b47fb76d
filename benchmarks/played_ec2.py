"""Answers calls as EC2's API does, with about a hundred XML elements for each VM."""

import itertools
import time

from nodemanager.model.vms import TOKEN_TAG

_GROUPS = "<groupSet><item><groupId>sg-e4076980</groupId><groupName>nodes</groupName></item></groupSet>"
_ADDRESS = (
    "<privateIpAddress>10.0.1.12</privateIpAddress><privateDnsName>ip-10-0-1-12.ec2.internal</privateDnsName>"
)
_NETWORK = f"<subnetId>subnet-56f5f633</subnetId><vpcId>vpc-11112222</vpcId>{_ADDRESS}{_GROUPS}"
_ATTACHED = (
    "<status>attached</status><attachTime>{time}</attachTime><deleteOnTermination>true</deleteOnTermination>"
)
_INSTANCE = (
    "<item><instanceId>{id}</instanceId><imageId>ami-0123456789abcdef0</imageId>"
    "<instanceState><code>16</code><name>{state}</name></instanceState><dnsName/><reason/>"
    "<amiLaunchIndex>{index}</amiLaunchIndex><productCodes/><instanceType>{size}</instanceType>"
    "<launchTime>{time}</launchTime><placement><availabilityZone>us-east-1a</availabilityZone><groupName/>"
    "<tenancy>default</tenancy></placement><monitoring><state>disabled</state></monitoring>"
    f"{_NETWORK}<sourceDestCheck>true</sourceDestCheck><architecture>x86_64</architecture>"
    "<rootDeviceType>ebs</rootDeviceType><rootDeviceName>/dev/xvda</rootDeviceName><blockDeviceMapping><item>"
    f"<deviceName>/dev/xvda</deviceName><ebs><volumeId>vol-1234567890abcdef0</volumeId>{_ATTACHED}</ebs>"
    "</item></blockDeviceMapping><virtualizationType>hvm</virtualizationType><clientToken>token</clientToken>"
    "<tagSet>{tags}</tagSet><hypervisor>xen</hypervisor><networkInterfaceSet><item>"
    f"<networkInterfaceId>eni-551ba033</networkInterfaceId>{_NETWORK}<description/>"
    "<ownerId>123456789012</ownerId><status>in-use</status><macAddress>02:dd:2c:5e:01:69</macAddress>"
    "<sourceDestCheck>true</sourceDestCheck><attachment><attachmentId>eni-attach-39697adc</attachmentId>"
    f"<deviceIndex>0</deviceIndex>{_ATTACHED}</attachment><privateIpAddressesSet><item>{_ADDRESS}"
    "<primary>true</primary></item></privateIpAddressesSet><ipv6AddressesSet/></item></networkInterfaceSet>"
    "<iamInstanceProfile><arn>arn:aws:iam::123456789012:instance-profile/node</arn><id>ABCAJEDNCAA64SSD123AB</id>"
    "</iamInstanceProfile><ebsOptimized>false</ebsOptimized><cpuOptions><coreCount>1</coreCount>"
    "<threadsPerCore>1</threadsPerCore></cpuOptions></item>"
)
_RESERVATION = "<item><reservationId>r-{}</reservationId><ownerId>123456789012</ownerId><groupSet/>{}</item>"
"""EC2 lists the VMs of each launch as one reservation."""


def answer(site, form):
    action = form["Action"]
    if action == "DescribeInstances":
        body = _page(site.vms, form)
    elif action == "RunInstances":
        keys = (key for key in form if key.startswith("TagSpecification.1.Tag.") and key.endswith(".Key"))
        tags = {form[key]: form[key.replace(".Key", ".Value")] for key in keys}
        body = _instances(site.launch(tags, int(form["MaxCount"])))
    else:
        body = site.terminate({value for key, value in form.items() if key.startswith("InstanceId.")}) or ""
    return f'<{action}Response xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">{body}</{action}Response>'


def _page(vms, form):
    start = int(form.get("NextToken", 0))
    end = start + int(form["MaxResults"])
    more = f"<nextToken>{end}</nextToken>" if end < len(vms) else ""
    launches = itertools.groupby(vms[start:end], key=lambda vm: vm["tags"][TOKEN_TAG])
    reservations = "".join(_RESERVATION.format(token, _instances(each)) for token, each in launches)
    return f"<reservationSet>{reservations}</reservationSet>{more}"


def _instances(vms):
    return f"<instancesSet>{''.join(map(_instance, vms))}</instancesSet>"


def _instance(vm):
    tags = "".join(
        f"<item><key>{key}</key><value>{value}</value></item>" for key, value in vm["tags"].items()
    )
    launched = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime(vm["launched_at"]))
    return _INSTANCE.format(**{**vm, "tags": tags}, index=vm["name"].rpartition("-")[2], time=launched)
