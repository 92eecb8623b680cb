import pytest

from gateway.sources.responses import Response, judge_write


@pytest.mark.parametrize("status", [301, 307, 308, 401, 404, 405, 409, 410, 421, 429, 500, 503])
def test_a_repeat_that_is_turned_away_does_not_prove_that_the_write_failed(status):
    def outcome(headers, in_doubt):
        return judge_write(Response(status, headers, b""), idempotent=True, in_doubt=in_doubt)[0]

    assert outcome({}, in_doubt=True) == "unknown"
    assert outcome({}, in_doubt=False) == "failed"
    assert outcome({"X-Agent-Sidecar": "stored_reply"}, in_doubt=True) == "failed"
