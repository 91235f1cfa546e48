"""The table of processes, and what every simulated process can do."""

import itertools
import math
import os
import signal
from pathlib import Path

from longwatch.store.catalog import ProcessId
from longwatch.store.runs import RunDirectory
from longwatch.supervisor.processes import strays, tree
from tests.simulation.accounts import Accounts
from tests.simulation.disk import real


class Process:
    """It stands in for a `subprocess.Popen`, and writes to the spool that it was given."""

    def __init__(self, table, argv, stdout, environment):
        self.table, self.world, self.argv = table, table.world, argv
        self.pid, self.run = next(table.pids), environment[tree.MARKER]
        self.directory = Path(environment[strays.DIRECTORY])
        self.session = environment["LONGWATCH_SESSION"]
        self.status = None
        self.on_output = self.on_exit = None
        self._spool, self._put_off = os.dup(stdout.fileno()), None
        table.living[self.pid] = table.ever[self.pid] = self

    def poll(self):
        return self.status

    def later(self, seconds, action):
        def act():
            if self._put_off is not None:
                self._put_off.append(action)
            elif self.status is None:
                action()

        self.world.after(seconds, act)

    def print(self, data):
        real.write(self._spool, data)
        self.world.after(0, lambda: self.on_output and self.on_output())

    def pause(self):
        self._put_off = self._put_off or []

    def resume(self):
        put_off, self._put_off = self._put_off or (), None
        for action in put_off:
            self.later(0, action)

    def exit(self, status):
        self.status, self._put_off = status, None
        real.close(self._spool)
        del self.table.living[self.pid]
        self.world.after(self.world.pause(0.002), lambda: self.on_exit and self.on_exit())


class Check(Process):
    def start(self):
        self.later(self.world.pause(0.15), self._finish)

    def _finish(self):
        status_file, command = self.argv[4], self.argv[-1]
        self.print(b"checked\n")
        Path(status_file).write_text("0\n" if self.table.passes(command, self.cwd) else "1\n")
        self.exit(0)


class ProcessTable:
    """Its methods stand in for the daemon's ways to look at processes and to signal them."""

    def __init__(self, world):
        self.world, self.living, self.ever, self.pids = world, {}, {}, itertools.count(100)
        self.max_agents, self.accounts = math.inf, Accounts(world)
        self.passes = lambda command, _cwd: command == "true"
        self._boots, self._watched = 0, []

    @property
    def agents(self):
        return [process for process in self.living.values() if not isinstance(process, Check)]

    def forget_daemon(self):
        while self._watched:
            process = self._watched.pop()
            process.on_output = process.on_exit = None

    def cut_power(self):
        self._boots += 1
        for process in list(self.living.values()):
            process.exit(-signal.SIGKILL)

    def boot_id(self):
        return f"boot {self._boots}"

    def start_time(self, pid, *, zombie=False):
        return 1 if pid in self.living else None

    def of_run(self, run):
        return next((process for process in self.living.values() if process.run == run), None)

    def send_signal(self, wanted: ProcessId | None, number, *, group=False):
        self.world.step("signal", signal.Signals(number).name)
        if process := self.living.get(wanted and wanted.pid):
            process.pause() if number == signal.SIGSTOP else process.resume()

    def end_tree(self, run, _agent, *, is_confined=False):
        self.world.step("end", run)
        if process := self.of_run(run):
            process.exit(-signal.SIGTERM)
        return 0

    def is_writing_to(self, run, _spool):
        return bool(self.of_run(run))

    def find_runs(self, _sessions):
        return [RunDirectory(process.directory) for process in self.living.values()]

    def watch(self, _spool, wanted, on_output, on_exit):
        process = self.ever[wanted.pid]
        if process.status is not None:
            self.world.after(0, lambda: process.on_exit and process.on_exit())
        process.on_output, process.on_exit = on_output, on_exit
        self._watched.append(process)

        def unwatch():
            process.on_output = process.on_exit = None

        return unwatch
