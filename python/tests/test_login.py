import asyncssh
import pytest
from rig import free_port

import devgate


def connect(**arguments):
    with devgate.Client(**arguments) as client:
        return [box.thread for box in client.boxes()]


def test_the_default_is_the_configured_gateway_or_else_the_local_one(gateway, box, tmp_path, monkeypatch):
    assert box.thread in connect()
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(devgate.ConnectError, match="no gateway is known"):
        connect()
    (tmp_path / ".ssh").mkdir()
    (tmp_path / ".ssh/config").write_text(
        f"Host devgate\n HostName 127.0.0.1\n Port {gateway.port}\n IdentityFile {gateway.keys['main']}\n"
        f"Host *\n User other\n RequestTTY force\n UserKnownHostsFile {gateway.known_hosts} ~/missing\n"
    )
    assert box.thread in connect()


@pytest.mark.parametrize("known", ["none", "/dev/null", "{other}", "~/missing"])
def test_no_setting_turns_off_the_check_of_the_host_key(gateway, tmp_path, known):
    other = asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    (tmp_path / "other").write_text(f"[127.0.0.1]:{gateway.port} {other}")
    config = tmp_path / "config"
    config.write_text(f"StrictHostKeyChecking no\nUserKnownHostsFile {known.format(other=tmp_path / 'other')}\n")
    with pytest.raises(devgate.ConnectError, match="host key"):
        connect(**gateway.login() | {"known_hosts": None, "ssh_config": config})


def test_a_failed_login_says_why(gateway):
    for change, why in [
        ({"key": gateway.keys["stranger"]}, "accepted no key"),
        ({"key": "missing"}, "missing"),
        ({"key": gateway.known_hosts}, "cannot read"),
        ({"known_hosts": "missing"}, "missing"),
        ({"port": free_port()}, "cannot reach"),
    ]:
        with pytest.raises(devgate.ConnectError, match=why):
            connect(**gateway.login() | change)


@pytest.mark.parametrize("wrong", [{"port": 65536}, {"connect_timeout": None}, {"connect_timeout": 0}], ids=str)
def test_wrong_settings_are_refused_at_once(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        devgate.Client("127.0.0.1", **wrong)
