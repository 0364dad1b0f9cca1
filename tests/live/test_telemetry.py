"""OpenTelemetry's own SDK and OTLP exporters, in a process of their own, with a receiver on loopback."""

import os
import subprocess
import sys

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.provider import FRESH, OUTPUT, READ, Provider, Reply

from cachebill.core.call import Call
from cachebill.core.errors import SettingsError
from cachebill.live.proxy.metrics import Metrics
from cachebill.wire.route import operation_of

APPLICATION = """
import sys, anthropic, httpx, cachebill
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

client = cachebill.wrap(httpx.Client(base_url=sys.argv[1]), provider="anthropic", tags={"app": "shop"})
sdk = cachebill.wrap(anthropic.Anthropic(api_key="dummy", base_url=sys.argv[1]), provider="anthropic")
trace.set_tracer_provider(tracers := TracerProvider())
tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))

system = [{"type": "text", "text": "a confidential handbook " * 400, "cache_control": {"type": "ephemeral"}}]
ask = {"model": "claude-sonnet-4-6", "max_tokens": 99, "messages": [{"role": "user", "content": "hello"}]}
with cachebill.tags(team="search", customer="acme"):
    with trace.get_tracer("app").start_as_current_span("request"):
        for _ in range(2):
            client.post("/v1/messages", json=ask | {"system": system})
    list(sdk.messages.create(**ask, stream=True))
    client.post("/v1/messages", json=ask)  # outside any span, and just before the exit
"""


def plain(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


def test_cost_cause_and_loss_reach_a_collector(provider, configure):
    configure('[metrics]\nlabels = ["team"]')
    written = Reply(
        usage={"input_tokens": FRESH, "cache_creation_input_tokens": READ, "output_tokens": OUTPUT}
    )
    provider.will(written, written)
    with Provider() as collector:
        collector.reply_to = lambda request: Reply(body=b"")
        environment = os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        subprocess.run([sys.executable, "-c", APPLICATION, provider.url], env=environment, check=True)
    bodies = {post.path: post.body for post in collector.received}
    [traces] = ExportTraceServiceRequest.FromString(bodies["/v1/traces"]).resource_spans
    spans = {span.name: span for scope in traces.scope_spans for span in scope.spans}
    assert plain(spans["request"].attributes) == {
        "cachebill.calls": 2,
        "cachebill.unpriced_calls": 0,
        "cachebill.cost_usd": 0.0171,
        "cachebill.lost_usd": 0.0069,
        "cachebill.cause": "provider_miss",
    }
    event = plain(spans.pop("request").events[0].attributes)
    assert (event["gen_ai.usage.input_tokens"], event["cachebill.cost_usd"]) == (FRESH + READ, 0.00855)
    assert [plain(span.attributes)["cachebill.cost_usd"] for span in spans.values()] == [0.00165]  # the SDK's

    [exported] = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"]).resource_metrics
    points = {one.name: one.sum.data_points for scope in exported.scope_metrics for one in scope.metrics}
    [cost], [tokens] = points["cachebill.cost_usd"], points["gen_ai.client.inference.usage.input_tokens"]
    assert (cost.as_double, tokens.as_int) == (pytest.approx(0.0204), 4 * (FRESH + READ))
    assert plain(tokens.attributes) == plain(cost.attributes) | {"gen_ai.token.modality": "unknown"}
    assert plain(cost.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": "claude-sonnet-4-6",
        "gen_ai.response.model": "claude-sonnet-4-6",
        "team": "search",
    }
    assert plain(points["cachebill.lost_usd"][0].attributes)["cachebill.cause"] == "provider_miss"
    assert points["cachebill.open_calls"][0].as_int == 0
    assert not any(secret in body for body in bodies.values() for secret in (b"confidential", b"acme"))


def test_the_chosen_tags_label_the_proxys_metrics_too(configure):
    configure('[metrics]\nlabels = ["team.id"]\nmax_label_sets = 1')
    metrics = Metrics()
    for team in "ab":
        metrics.count(Call("", 0, "openai", "gpt-5", None, labels={"team.id": team, "app": "shop"}))
    text = metrics.render().decode()
    assert 'team_id="a"' in text and 'team_id="other"' in text and "shop" not in text


@pytest.mark.parametrize("labels", ['["model"]', '["a.b", "a_b"]', '[""]', '"app"'])
def test_a_wrong_label_names_its_section(configure, labels):
    configure(f"[metrics]\nlabels = {labels}")
    with pytest.raises(SettingsError, match="metrics"):
        Metrics()


@pytest.mark.parametrize(
    ("path", "operation"),
    [
        ("/v1/chat/completions", "chat"),
        ("/v1/completions", "text_completion"),
        ("/v1/embeddings?api-version=1", "embeddings"),
        ("/model/amazon.titan-embed-text-v2/invoke", "embeddings"),
        ("/models/gemini-2.5-flash:streamGenerateContent", "generate_content"),
    ],
)
def test_the_address_tells_the_operation(path, operation):
    assert operation_of(f"https://llm.example{path}") == operation
