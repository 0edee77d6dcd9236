"""A broker that asks for SASL over TLS."""

import subprocess

import pytest
from msgspec.structs import replace

from benchmarks import stream_rig as rig
from feature_repo.online import open_online
from slatewise.settings import Settings
from streaming.dead_letters import list_letters
from tests.conftest import INPUTS
from tests.servers import Kafka, program

pytestmark = pytest.mark.slow

PASSWORD = "correct-horse-battery"
ACCOUNTS = f'username="app" password="{PASSWORD}" user_app="{PASSWORD}"'


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secured")
    key, certificate, both = folder / "key.pem", folder / "certificate.pem", folder / "both.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=broker"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *request, "-keyout", key, "-out", certificate], check=True)
    both.write_text(key.read_text() + certificate.read_text())
    properties = {
        "listener.security.protocol.map": "CLIENT:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms": "PLAIN",
        "sasl.mechanism.inter.broker.protocol": "PLAIN",
        "listener.name.client.plain.sasl.jaas.config": (
            f"org.apache.kafka.common.security.plain.PlainLoginModule required {ACCOUNTS};"
        ),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": both,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate,
    }
    with Kafka(folder / "kafka", properties) as broker:
        yield Settings(
            home=folder / "home",
            kafka_bootstrap=broker.address,
            kafka_security_protocol="SASL_SSL",
            kafka_sasl_username="app",
            kafka_sasl_password=PASSWORD,
            kafka_ca_file=certificate,
        )


def test_events_flow_and_the_password_is_written_nowhere(secured, start_worker):
    worker = start_worker(secured)
    assert rig.slatewise(secured, "send", INPUTS / "awkward.jsonl") == {"sent": 13, "rejected": 3}
    rig.drain(secured, worker)
    assert [click.item_id for click in open_online(secured).read(["7"])[0].state.clicks] == ["b", "41"]
    assert list_letters(secured)["total"] == 3
    worker.wait_until(lambda: rig.is_ready(secured, worker))
    written = [*secured.home.glob("logs/*.log"), *secured.home.glob("run/*.heartbeat")]
    assert len(written) >= 2
    assert not any(PASSWORD in file.read_text() for file in written)


def test_a_refused_sign_in_gives_its_cause_and_no_password(secured, start_worker):
    causes = {
        "password": start_worker(replace(secured, kafka_sasl_password=PASSWORD + "?"), "password"),
        "CERTIFICATE_VERIFY_FAILED": start_worker(replace(secured, kafka_ca_file=None), "untrusted"),
    }
    for cause, worker in causes.items():
        worker.wait_until(lambda worker=worker: worker.exit_status == 1)
        said = worker.log.read_text()
        assert cause in said.splitlines()[-1]
        assert PASSWORD not in said
        assert "Traceback" not in said
