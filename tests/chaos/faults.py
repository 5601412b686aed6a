"""The faults, and a storm that deals them out by chance."""

import random
import signal
import time
from collections import Counter

# What a node sends at each step of the protocol, and then at each step of recovery.
STEPS = {
    "claim": b"pgtick._dispatch(",
    "plan": b"pgtick._due(",
    "begin": b"BEGIN\0",
    "command": b"INSERT INTO ledger",
    "fence": b"pgtick._fence",
    "commit": b"\0COMMIT\0",
    "record": b'"status":"succeeded"',
    "heartbeat": b"pgtick._beat(",
}
RECOVERY_STEPS = {
    "join": b"pgtick._join(",
    "dismiss": b"pgtick._dismiss(",
    "terminate": b"pg_terminate_backend(",
    "fate": b"pgtick._fate(",
}

_TERMINATE = """
SELECT count(*) FILTER (WHERE pg_terminate_backend(pid)) FROM (
    SELECT pid FROM pg_stat_activity WHERE application_name ~ %s
    ORDER BY xact_start IS NULL, md5(pid || %s) LIMIT %s) AS chosen
"""
# Shorter and longer than the 10 seconds after which a node is taken for dead.
_ABSENCES = (0.2, 0.2, 0.5, 0.5, 1, 3, 13)


class Storm:
    """The seed fixes the order of the faults, though not what each one happens to hit."""

    def __init__(self, cluster, seed):
        self._cluster = cluster
        self._random = random.Random(seed)
        self._dealt = Counter()
        self._orders = []
        self._deck = []
        self._weights = {
            self.cut_at_a_step: 40,
            self.cut_after_commit: 24,
            self.cut_during_recovery: 8,
            self.cut_every_connection: 4,
            self.terminate_a_job_session: 8,
            self.terminate_a_control_session: 4,
            self.terminate_every_session: 2,
            self.sigkill: 5,
            self.sigterm: 2,
            self.sigstop: 3,
            self.partition: 2,
            self.immediate_restart: 1,
            self.fast_restart: 1,
            self.promotion: 1,
        }

    @property
    def counts(self):
        """The faults that have struck. An order to cut counts only once it has cut."""
        return self._dealt + Counter(name for name, order in self._orders if order.count)

    def blow(self, pause):
        """Deal one fault. Each kind comes once first, so that a short storm has them all."""
        if not self._deck:
            self._deck = [fault for fault, n in self._weights.items() for _ in range(n)]
            self._random.shuffle(self._deck)
            if not self._dealt:
                self._deck += self._random.sample(list(self._weights), len(self._weights))
        self._cluster.tend()
        fault = self._deck.pop()
        outcome = fault()
        name = fault.__name__.replace("_", " ")
        if hasattr(outcome, "pattern"):
            self._orders.append((name, outcome))
        elif outcome:
            self._dealt[name] += 1
        time.sleep(pause * 2 * self._random.random())

    def cut_at_a_step(self):
        return self._cut(STEPS)

    def cut_during_recovery(self):
        return self._cut(RECOVERY_STEPS)

    def cut_after_commit(self):
        return self._member().proxy.cut_after(STEPS["commit"], skip=self._random.randrange(5))

    def cut_every_connection(self):
        return self._member().proxy.cut_all()

    def terminate_a_job_session(self):
        return self._terminate("^pgtick (run )?[0-9]", 1)

    def terminate_a_control_session(self):
        return self._terminate("^pgtick node", 1)

    def terminate_every_session(self):
        return self._terminate("^pgtick", None)

    def sigkill(self):
        member = self._member()
        member.node.kill()
        self._cluster.replace_node(member)
        return True

    def sigterm(self):
        member = self._member()
        member.node.stop(timeout=60)
        self._cluster.replace_node(member)
        return True

    def sigstop(self):
        self._absentee().node.signal(signal.SIGSTOP)
        return True

    def partition(self):
        self._absentee().proxy.black_hole()
        return True

    def immediate_restart(self):
        self._cluster.pg.server.restart("immediate")
        return True

    def fast_restart(self):
        self._cluster.bring_back(float("inf"))  # the server would wait for a client that is deaf
        self._cluster.pg.server.restart("fast")
        return True

    def promotion(self):
        self._cluster.fail_over()
        return True

    def _cut(self, steps):
        proxy = self._member().proxy
        cut = self._random.choice([proxy.cut_before, proxy.cut_after])
        return cut(self._random.choice(list(steps.values())))

    def _terminate(self, names, most):
        salt = str(self._random.random())
        return self._cluster.pg.admin.one(_TERMINATE, [names, salt, most])

    def _member(self):
        present = [member for member in self._cluster.members if member.absent_until is None]
        return present[int(self._random.random() * len(present))]

    def _absentee(self):
        """One node always stays."""
        if sum(member.absent_until is None for member in self._cluster.members) < 2:
            self._cluster.bring_back(float("inf"))
        member = self._member()
        member.absent_until = time.monotonic() + self._random.choice(_ABSENCES)
        return member

    @property
    def kinds(self):
        return len(self._weights)
