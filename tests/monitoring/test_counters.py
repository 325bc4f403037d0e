"""What Prometheus makes of a gateway's counters."""

from tests.support.gateway import Gateway, backend, bearer, key
from tests.support.models import SMOL, model_folder
from tests.support.prometheus import Prometheus
from tests.support.scripted_engine import Cut, ScriptedEngine


def test_the_first_of_each_event_is_an_increase_and_series_go_with_their_backend_or_key():
    with (
        Gateway() as gateway,
        ScriptedEngine(model_folder(SMOL)) as first,
        ScriptedEngine(model_folder(SMOL)) as second,
    ):
        gateway.serve(backend(first, second), backend(name="empty"), keys=[key("ann"), key("bob")])
        # The rules are off, since a pending alert is a series with the backend's label too.
        with Prometheus({gateway.admin_url.removeprefix("http://"): {}}, runs_rules=False) as prometheus:
            for engine in (first, second):
                engine.always(fault=Cut(after=2))
            assert gateway.complete(headers=bearer("ann"), max_tokens=40).status_code >= 500
            first.stop()
            assert gateway.complete(headers=bearer("ann"), model="empty").status_code == 503
            assert gateway.complete(headers=bearer("eve")).status_code == 401
            for series in (
                'lockgate_tokens_total{backend="m", key="ann", kind="completion"}',
                'lockgate_ejections_total{backend="m"}',
                'lockgate_retries_total{backend="m", kind="restart"}',
                'lockgate_requests_total{model="empty", outcome="unavailable"}',
                'lockgate_requests_total{model="", outcome="client_error"}',
                'lockgate_time_to_first_token_seconds_count{backend="m"}',
            ):
                prometheus.wait_for(f"increase({series}[1m]) > 0")

            assert prometheus.values('{key="bob"}')
            gateway.serve(backend(name="empty"), keys=[key("ann")])
            prometheus.wait_for('absent({backend="m"} or {model="m"} or {key="bob"})')
            assert prometheus.values('lockgate_requests_total{model="empty"} > 0') == [1]
