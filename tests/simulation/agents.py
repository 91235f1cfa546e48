"""What a simulated agent does, whichever protocol it speaks. `protocols` has the words for it."""

import signal
from collections import deque

import msgspec

from tests.simulation.processes import Process
from tests.simulation.promises import Work

MODELS = ("small", "large")


class Agent(Process):
    """It says a few words in each turn, may ask for approval, and tells `promises` of it all."""

    def start(self, promises):
        self.promises, self.work, self.request = promises, None, None
        self.model, self.conversation = "", f"conversation{self.pid}"
        self.provider = self.argv[1]  # Each provider is named after its protocol.
        self.joining = []  # These are the tokens of the messages that are to steer.
        self._prompts = {}  # The keys are tokens.
        self._unread, self._is_up = deque(), False
        self.later(self.world.pause(0.08), self._come_up)

    def receive(self, data):
        was_waiting = self._is_up and not self._unread
        for line in map(msgspec.json.decode, data.splitlines()):
            self._unread.append(line)
            if found := self.prompt_in(line):
                token, text = found
                self.last_prompt = str(line)  # This has the context too.
                self._prompts[token] = self.promises.on_sent(self, token, text)
        if was_waiting:
            self.later(self.world.pause(0.002), self._read_on)

    def _come_up(self):
        self._is_up = True
        self._read_on()

    def _read_on(self):
        while self._unread:
            self.read(self._unread.popleft())
            if self._unread and self.world.chance(0.2):
                return self.later(self.world.pause(0.002), self._read_on)

    def emit(self, **line):
        self.print(msgspec.json.encode(line) + b"\n")

    def kill(self):
        if self.work and self.world.chance(0.2):
            self.print(b'{"half":"a li')
        self.exit(-signal.SIGKILL)

    # A turn

    def begin(self, token):
        """The protocol has acknowledged the message just before, if it can."""
        work = self.work = Work(self.session, self.provider, self.model)
        self.promises.on_turn(work, self._prompts[token])
        steps = ["word"] * self.world.random.randint(1, 4)
        if self.world.chance(0.25):
            steps.insert(self.world.random.randint(0, len(steps)), "ask")
        self._steps = iter(steps)
        self._go_on()

    def _go_on(self):
        work = self.work
        self.later(self.world.pause(0.12), lambda: self.work is work and self._step())

    def _step(self):
        work = self.work
        while self.joining and self.world.chance(0.7):
            self.write_joined(token := self.joining.pop(0))
            self.promises.on_begun(work, self._prompts[token])
        if trouble := self.table.accounts.refusal_of(work):
            self.promises.on_refused(work, trouble)
            self.write_trouble(work, trouble)
            return self.end_turn()
        self.promises.on_output(work)
        match next(self._steps, None):
            case "word":
                for _ in range(5 if self.world.chance(0.15) else 1):  # A burst is read at once.
                    work.said += (word := f"{work.name}.{len(work.said)} ")
                    self.write_word(word)
                self._go_on()
            case "ask":
                self.request = f"deploy{self.pid}x{work.name}"
                self.write_request(self.request)
            case _:
                if last := self.promises.last_words(self, work):
                    self.write_word(last)
                work.is_whole = True
                self.end_turn()

    def take_decision(self, request, *, allows):
        if request == self.request:
            self.request = None
            self.promises.on_decided(request, allows)
            self.write_decided(request)
            self._go_on()

    def interrupt(self):
        if self.work:
            self.work.was_interrupted = True
        self.end_turn()

    def end_turn(self):
        if work := self.work:
            work.ended_at = self.world.now
            request, self.request, self.work = self.request, None, None
            self.write_end(work, request)
