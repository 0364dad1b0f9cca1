from cachebill.core.call import Exchange
from cachebill.core.identity import CALL_HEADER, CALL_NAME_PREFIX, exchange_record


def test_a_proxied_call_is_one_with_its_recording_and_with_the_clients_view():
    name = f"{CALL_NAME_PREFIX}1"
    at_proxy = Exchange(url="https://upstream.example", started=1.5, response_headers={CALL_HEADER: name})
    at_client = Exchange(url="http://127.0.0.1:8787", started=1.4, response_headers={CALL_HEADER: name})
    recorded = Exchange(url="https://upstream.example", started=1.5, id=name)
    assert exchange_record(at_proxy) == exchange_record(at_client) == exchange_record(recorded)
