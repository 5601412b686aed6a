import pytest

from chaos.cluster import Cluster
from chaos.faults import Storm
from chaos.oracle import judge
from chaos.workload import Workload


@pytest.mark.timeout(400)
def test_the_ledger_agrees_with_history_after_a_storm():
    with Cluster() as cluster:
        workload = Workload(cluster.pg, plain=12, special=1)
        storm = Storm(cluster, seed=1)
        while storm.counts.total() < 100 or len(storm.counts) < storm.kinds:
            storm.blow(pause=0.3)
        cluster.calm()
        verdict = judge(workload)

    print(storm.counts, verdict.statuses, verdict.repeated)
    assert verdict.violations == []
    assert verdict.repeated > 0
