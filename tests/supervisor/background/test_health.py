"""A loop gets its backoff and its place in `status` and `doctor` by being started."""

import itertools
import json

import trio

from longwatch.supervisor.background.health import MAX_FAULTS_SHOWN, Fault
from longwatch.supervisor.errors import DiskError
from tests.support.site import eventually


def test_a_loop_that_fails_backs_off_and_is_shown_until_it_works(in_process):
    async def test(service):
        tried = []

        async def back_up():
            tried.append(trio.current_time())
            if len(tried) < 10:
                raise DiskError("no disk")
            return 1000

        service.background.start("backup", back_up, remedy="mount it")
        await trio.sleep(60)
        (part,) = (await service.status()).health
        assert (part.name, part.state) == ("backup", "failing")
        assert part.faults == [Fault("", "no disk", "mount it")]
        await trio.sleep(1500)
        pauses = [round(later - earlier) for earlier, later in itertools.pairwise(tried)]
        assert pauses == [1, 2, 4, 6, 10, 18, 32, 32, 32, 1000]
        assert (await service.status()).health == []

    in_process.run(test)


def test_lasting_work_is_over_its_bug_once_it_has_run_for_a_while(in_process):
    async def test(service):
        bugs = [KeyError("a secret")]

        async def watch():
            if bugs:
                raise bugs.pop()
            await trio.sleep_forever()

        service.background.start("watch", watch, is_lasting=True)
        await trio.sleep(5)
        assert service.background.health()[0].faults[0].text == "a bug in longwatch: KeyError"
        await trio.sleep(5)
        assert service.background.health() == []

    in_process.run(test)


def test_a_part_with_very_many_faults_shows_its_failures_first(in_process):
    async def test(service):
        notes = [Fault(str(number), "a note", level="note") for number in range(100)]
        service.background.part("many").show("busy", *notes, Fault("last", "broken"))
        faults = service.background.health()[0].faults
        assert len(faults) == MAX_FAULTS_SHOWN + 1
        assert (faults[0].text, faults[-1].text) == ("broken", f"and {101 - MAX_FAULTS_SHOWN} more")

    in_process.run(test)


def test_status_and_doctor_show_a_real_loops_fault(site):
    site.state.mkdir(0o700)
    (site.state / "trash").touch()  # No folder can be read there.
    site.settings["providers"] = {"quick": site.settings["providers"]["quick"]}
    site.configure().start()
    eventually(lambda: site.health("trash"))
    assert "trash:    failing: " in site.cli("status").stdout
    checks = json.loads(site.cli("doctor", "--json", ok=False).stdout)
    (failed,) = (check for check in checks if check["result"] == "failed")
    assert failed["name"] == "trash" and "Not a directory" in failed["detail"] and failed["remedy"]
