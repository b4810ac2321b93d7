"""A restart, a quota and a timeout each have their own error, and the next call works."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from rig import PATIENCE, eventually, is_running

import devgate


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=["crash", "shutdown"])
def test_a_restart_in_mid_call(gateway, box, tmp_path, how):
    box.run("rm -f starts; truncate -s 1T endless; socat TCP-LISTEN:8002,fork 'SYSTEM:echo hi' >/dev/null 2>&1 &")
    eventually(lambda: box.run("socat -u TCP:localhost:8002 -").stdout == "hi\n")
    with ThreadPoolExecutor() as pool, box.forward(8002) as port:
        command = pool.submit(box.run, "echo once >>starts; sleep 7002")
        eventually(lambda: is_running(box, "sleep 7002"))
        transfer = pool.submit(box.download, "endless", tmp_path / "copy")
        eventually(lambda: any(path.stat().st_size for path in tmp_path.iterdir()))
        gateway.stop(how)
        errors = [type(call.exception(PATIENCE)) for call in (command, transfer)]
        following = pool.submit(box.run, "cat starts")  # it waits for the gateway
        gateway.start()

        assert errors == [devgate.ConnectionLostError] * 2
        assert following.result(PATIENCE).stdout == "once\n"
        assert list(tmp_path.iterdir()) == []
        with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
            assert connection.makefile().read() == "hi\n"
    eventually(lambda: not is_running(box, "sleep 7002"))
    box.run("rm endless")


def test_a_draining_gateway_is_busy(gateway, box):
    def refused():
        try:
            box.run("true")
        except devgate.BusyError as error:
            return "shutting down" in str(error)

    with ThreadPoolExecutor() as pool:
        pool.submit(box.run, "sleep 7009")  # which holds up the end
        eventually(lambda: is_running(box, "sleep 7009"))
        gateway.process.send_signal(signal.SIGTERM)
        eventually(refused)
        gateway.stop(signal.SIGKILL)
        gateway.start()
    assert box.run("echo works").stdout == "works\n"


def test_a_quota(gateway):
    with devgate.Client(**gateway.login("small")) as client:
        first = client.box("first")
        first.stop()
        with client.box() as second:
            with pytest.raises(devgate.QuotaError, match="limit of boxes"):
                client.box("third")
            for wake in (lambda: first.run("true"), lambda: first.write("file", "")):
                with pytest.raises(devgate.QuotaError, match="limit of running boxes"):
                    wake()
            assert second.run("echo works").stdout == "works\n"
        assert first.run("echo works").stdout == "works\n"
        first.delete()


def test_a_timeout(box):
    def timed_out():
        with pytest.raises(devgate.CommandTimeoutError, match="after 0.5 s") as caught:
            box.run("setsid sleep 7003 & echo begun; wait", timeout=0.5)
        return caught.value.result.stdout and caught.value.result  # a slow machine may not get as far as the echo

    assert eventually(timed_out) == devgate.Result(124, b"begun\n", b"", False)
    assert not is_running(box, "sleep 7003")
    assert box.run("echo works", timeout=PATIENCE).stdout == "works\n"
