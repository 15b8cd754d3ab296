"""Follow a RayCluster's worker pods as the members of a cluster."""

from collections.abc import Mapping, Sequence

from ...profiles.config import NodeConfig
from ..provisioned.members import Member
from . import pods, reasons, sizing
from .api import Resource
from .ray_cluster import Reading

FALSE_STARTS = 3
"""How often a pod may be replaced before it is ready, until that counts as a failure."""


def new_member(kind: NodeConfig) -> Member:
    """A node that was asked for, and has no pod yet."""
    return Member("", "a new pod", kind)


class Workers:
    def __init__(self, kinds: Sequence[NodeConfig]) -> None:
        """`kinds` has the kind of node in each of the RayCluster's groups."""
        self._kinds = kinds
        self._false_starts = 0

    def follow(
        self, before: Sequence[Member], reading: Reading, node_ids: Mapping[str, str]
    ) -> list[Member]:
        """The members as they are now. `node_ids` has Ray's live nodes by address."""
        known, members = {member.id: member for member in before if member.id}, []
        no_pod = reasons.why_no_pod(reading.cluster, reading.age)
        for kind, group in zip(self._kinds, sizing.groups_of(reading.cluster), strict=False):
            own = reading.staying(group)
            # A member that was asked for becomes a pod, so that whoever awaits it sees it fail.
            asked = (member for member in before if not member.id and member.kind == kind)
            for pod in own:
                name = pods.name_of(pod)
                members.append(member := known.pop(name, None) or next(asked, new_member(kind)))
                member.id = member.name = name
                self._follow_pod(member, pod, reading, node_ids)
            for _ in range(sizing.size_of(group) - len(own)):
                members.append(member := next(asked, new_member(kind)))
                member.reason = no_pod
        gone = [member for member in known.values() if member.id not in reading.removed]
        self._explain_losses(gone, reading)
        # KubeRay replaces a pod by itself. Its loss is shown until every node runs again.
        if all(member.state == "running" for member in members):
            self._false_starts = 0
            return members
        return members + [member for member in gone if member.state == "lost"]

    def _follow_pod(
        self, member: Member, pod: Resource, reading: Reading, node_ids: Mapping[str, str]
    ) -> None:
        node_id = node_ids.get(pod.get("status", {}).get("podIP"))
        failure = reasons.why_failed(pod)
        if node_id and (pods.runs_ray(pod) or not failure):
            member.state, member.reason, member.node_id, member.error = "running", "", node_id, None
        elif failure:
            member.lose(*failure)
        elif member.state != "lost":
            member.state = "starting" if pods.is_scheduled(pod) else "waiting"
            member.reason = reasons.why_waiting(pod, reading.warning_for(pod))
            head = reading.head
            has_own_reason = head and pods.is_scheduled(head) and not pods.is_scheduled(pod)
            if head and not pods.is_ready(head) and not has_own_reason:
                why = reasons.why_waiting(head, reading.warning_for(head))
                member.reason = f"The head is not ready. {why}"

    def _explain_losses(self, gone: Sequence[Member], reading: Reading) -> None:
        for member in gone:
            if member.state == "running" and reading.is_suspended:
                member.lose(reasons.SUSPENDED)
            elif member.state == "running":
                member.lose("Its pod was deleted.", "KubeRay replaces it.")
        # With autoscaling a container is not restarted. The operator replaces its pod at once, so
        # the failure itself may never be seen.
        unjoined = [member for member in gone if member.state == "starting"]
        if unjoined and not reading.is_suspended:
            self._false_starts += 1
            if self._false_starts >= FALSE_STARTS:
                self._false_starts = 0
                unjoined[0].lose(*reasons.keeps_being_replaced(reading.cluster, FALSE_STARTS))
