from benchmarks.parser_faults import measure
from tests.support.shared import SHARED, needs_shared


@needs_shared
def test_repairable_faults_are_undone_and_the_others_refused():
    tallies = measure(SHARED / "corpus/bfcl", every=3)
    assert len(tallies) == 19
    for fault, tally in tallies.items():
        assert (tally.restored if tally.repairable else tally.refused) == tally.cases, (fault, tally)
