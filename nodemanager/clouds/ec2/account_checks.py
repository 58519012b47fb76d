"""What `doctor` asks about an AWS account: the daemon's rights, the default encryption and the quotas."""

import re
from collections import defaultdict
from collections.abc import Mapping

from nodemanager.clouds.ec2.api import Ec2Api, child, text
from nodemanager.clouds.quotas import Quota
from nodemanager.clouds.replies import parsing
from nodemanager.model.errors import CloudError
from nodemanager.model.findings import Finding, Level
from nodemanager.model.machines import OfferKey
from nodemanager.model.vms import CLUSTER_TAG

_LATER_RIGHTS = ("ec2:TerminateInstances", "ec2:GetConsoleOutput")
"""A dry run of these would need a real instance, which an imitation of EC2 might then terminate."""
_AWS_MANAGED_KEY = "alias/aws/ebs"
_QUOTA_CODES = (
    ("hpc", "L-F7808C92", None),
    ("dl", "L-6E869C2A", "L-85EED4F7"),
    ("trn", "L-2C3B7624", "L-6B0D517C"),
    ("inf", "L-1945791B", "L-B5D1601B"),
    ("mac", None, None),
    ("g|vt", "L-DB2E81BA", "L-3819A6DF"),
    ("p", "L-417A185B", "L-7212CCBC"),
    ("f", "L-74FC7D96", "L-88CF9481"),
    ("x", "L-7295265B", "L-E3A00192"),
    ("u", "L-43DA4232", None),
    ("[acdhimrtz]", "L-1216C47A", "L-34B43A08"),
)
"""How a size's name begins, and the codes of its vCPU quotas on demand and on spot. The first match wins."""


def check_rights(api: Ec2Api, cluster: str) -> Finding:
    """Have IAM's policy simulator say whether the daemon may end its instances and read their consoles."""
    try:
        with parsing("AWS's answer about rights"):
            refused = _refused_rights(api, cluster)
    except CloudError as error:
        cure = "allow iam:SimulatePrincipalPolicy, or let `nodemanager doctor --boot` end a real VM"
        return Finding(Level.WARNING, "rights", f"the right to terminate is not checked: {error}", cure)
    if refused:
        cure = f"grant what config/ec2-policy.json lists, with {cluster} as the value of {CLUSTER_TAG}"
        level = Level.ERROR if _LATER_RIGHTS[0] in refused else Level.WARNING
        return Finding(
            level, "rights", f"IAM refuses {' and '.join(refused)} on this cluster's instances", cure
        )
    return Finding(
        Level.OK, "rights", f"IAM allows {' and '.join(_LATER_RIGHTS)} on this cluster's instances"
    )


def _refused_rights(api: Ec2Api, cluster: str) -> list[str]:
    caller = text(api.call("GetCallerIdentity", {}, service=api.services.sts), ".//Arn")
    _, partition, _, _, account, name = caller.split(":", 5)
    if name == "root":
        return []
    if name.startswith("assumed-role/"):
        caller = f"arn:{partition}:iam::{account}:role/{name.split('/')[1]}"
    region = api.services.ec2.region
    context = {f"{prefix}:ResourceTag/{CLUSTER_TAG}": cluster for prefix in ("aws", "ec2")}
    context["aws:RequestedRegion"] = region
    entries = [
        {"ContextKeyName": key, "ContextKeyType": "string", "ContextKeyValues": {"member": [value]}}
        for key, value in context.items()
    ]
    question = {
        "PolicySourceArn": caller,
        "ActionNames": {"member": _LATER_RIGHTS},
        "ResourceArns": {"member": [f"arn:{partition}:ec2:{region}:{account}:instance/i-00000000000000000"]},
        "ContextEntries": {"member": entries},
    }
    results = child(
        api.call("SimulatePrincipalPolicy", question, service=api.services.iam), ".//EvaluationResults"
    )
    allowed = {text(each, "EvalActionName") for each in results if text(each, "EvalDecision") == "allowed"}
    return [action for action in _LATER_RIGHTS if action not in allowed]


def check_encryption(api: Ec2Api) -> Finding:
    """Warn of a default key of the account's own. Without rights to it, each new instance dies."""
    subject = "EBS encryption"
    try:
        if api.call("GetEbsEncryptionByDefault", {}).findtext("ebsEncryptionByDefault") != "true":
            return Finding(Level.OK, subject, "it is not on by default")
        key = api.call("GetEbsDefaultKmsKeyId", {}).findtext("kmsKeyId", "")
    except CloudError as error:
        return Finding(
            Level.WARNING, subject, f"not checked: {error}", "grant what config/ec2-policy.json lists"
        )
    if key.endswith(_AWS_MANAGED_KEY):
        return Finding(Level.OK, subject, "it is on by default, with the key that AWS manages")
    cure = "grant the rights on that key that docs/ec2.md lists; `nodemanager doctor --boot` tries them"
    return Finding(
        Level.WARNING, subject, f"every volume is encrypted with {key}, which a dry run does not try", cure
    )


def quota_code(offer: OfferKey) -> str | None:
    for prefix, on_demand, spot in _QUOTA_CODES:
        if re.match(prefix, offer.size):
            return spot if offer.spot else on_demand
    return None


def read_quotas(api: Ec2Api, vcpus: Mapping[OfferKey, int]) -> list[Quota]:
    """Return the vCPU quotas that these offers count against."""
    by_code: dict[str, dict[OfferKey, int]] = defaultdict(dict)
    for offer, count in vcpus.items():
        if code := quota_code(offer):
            by_code[code][offer] = count
    quotas = []
    with parsing("AWS's description of a quota"):
        for code, takes in by_code.items():
            question = {"ServiceCode": "ec2", "QuotaCode": code}
            found = api.call_json(api.services.quotas, "GetServiceQuota", question)["Quota"]
            quotas.append(Quota(f"{found['QuotaName']} ({code}, vCPUs)", float(found["Value"]), takes))
    return quotas
