"""Tells whether the calls before a point in a rank's queue have finished, also where its own counters do not say."""

from collections.abc import Collection

from flightrec.analysis.view.device.channels import FORGOTTEN, ONE_SIDED_OPS, DeviceChannel
from flightrec.analysis.view.device.open_calls import last_reached_position
from flightrec.analysis.view.job import JobView


class Witnesses:
    """Asks the peers of the ranks whose devices are behind. One that has got past a call shows that it can finish."""

    def __init__(self, job: JobView, behind: Collection[int]) -> None:
        self._job = job
        self._behind_by_series = job.devices.count_by_series(behind)

    def has_finished_calls_before(self, number: int, position: int) -> bool:
        """Returns whether nothing that the rank issued before that position in its ring can be holding its device."""
        for channel in self._job.devices.by_rank.get(number, ()):
            seq = channel.begun
            while seq > channel.completed and channel.position(seq) >= position:
                seq -= 1
            if seq > channel.completed and not self._has_finished(channel, seq, position):
                return False
        return True

    def _has_finished(self, channel: DeviceChannel, seq: int, position: int) -> bool:
        if channel.channel.closed:
            return True
        if channel.is_completed_exact or seq == channel.awaited:
            return False
        if channel.position(seq) == FORGOTTEN:
            return bool(channel.rank.calls)
        # A broken link may leave several ranks in a call that the rest have finished.
        if self._behind_by_series[channel.series] > 1:
            return False

        for peer in channel.series.members:
            if self._is_witness(peer, channel, seq) and self._has_got_past(peer, channel, seq, position):
                return True
        return False

    def _is_witness(self, peer: DeviceChannel, channel: DeviceChannel, seq: int) -> bool:
        # When a rank gives up, the backend aborts its calls, and its device runs on past them.
        if peer is channel or peer.rank.gave_up:
            return False
        call = peer.call(seq)
        if call is None:
            return False
        # What a peer has handed to the network may never have arrived.
        is_on_same_host = peer.rank.process.id.host == channel.rank.process.id.host
        return is_on_same_host or call.op not in ONE_SIDED_OPS or self._has_got_past_by_itself(channel, seq)

    def _has_got_past_by_itself(self, channel: DeviceChannel, seq: int) -> bool:
        last_reached = last_reached_position(self._job.devices.by_rank[channel.rank.number])
        return channel.holds_stream(seq) and channel.position(seq) < last_reached

    def _has_got_past(self, peer: DeviceChannel, channel: DeviceChannel, seq: int, position: int) -> bool:
        if peer.completed >= seq:
            return True
        # With several streams, a device reaches later calls even if this one is stuck. But then so has the rank's.
        waits_for_somebody = any(wait.absent for wait in self._job.waits.get(peer.rank.number, ()))
        if waits_for_somebody and self._has_got_past_by_itself(peer, seq):
            return True
        return self._has_reached_same_point(peer, channel, seq, position)

    def _has_reached_same_point(self, peer: DeviceChannel, channel: DeviceChannel, seq: int, position: int) -> bool:
        """Returns whether the peer runs the same code, and has reached its own form of the call at that position."""
        rank = channel.rank
        peers_position = peer.position(seq) + position - channel.position(seq)
        if peers_position >= len(peer.rank.calls):
            return False
        peers_call = peer.rank.calls[peers_position]
        if position < len(rank.calls):
            call = rank.calls[position]
            if call.op != peers_call.op or rank.stack_of(call) != peer.rank.stack_of(peers_call):
                return False
        elif rank.stack_of(channel.call(seq)) != peer.rank.stack_of(peer.call(seq)):
            return False

        for peers_channel in self._job.devices.by_rank[peer.rank.number]:
            if peers_channel.index == peers_call.channel:
                return peers_call.seq <= peers_channel.reached
        return False
