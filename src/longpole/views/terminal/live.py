"""A run on a terminal: the plain lines, above a display of what is running."""

from threading import Event as Flag, Thread
from typing import Final, TextIO

from longpole.project.launch import Launch
from longpole.views.terminal.plain import PlainView
from longpole.views.terminal.screen import Screen
from longpole.views.terminal.streams import ERR

# A run that is over sooner never imports rich.
_FIRST_FRAME_SECONDS: Final = 0.4
_FRAME_SECONDS: Final = 0.1


class LiveView(PlainView):
    """Events only update counts. A thread of its own does all the drawing."""

    def __init__(self, out: TextIO, err: TextIO, *, resume_command: str | None, run: Launch) -> None:
        self._screen = Screen(out, err)
        self._closed = Flag()
        super().__init__(self._screen, names=run.program.graph, resume_command=resume_command, run=run)
        Thread(target=self._keep_drawing, args=(run,), name="longpole-display", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        super().close()

    def _keep_drawing(self, run: Launch) -> None:
        if self._closed.wait(_FIRST_FRAME_SECONDS):
            return
        from longpole.views.terminal.live_frame import Frames

        frames = Frames(run, self._progress, self._screen.files[ERR], colour=self._paint.enabled)
        try:
            while True:
                self._screen.draw(frames.render(self._screen.size()))
                if self._closed.wait(_FRAME_SECONDS):
                    return
        except OSError:  # The terminal has gone, and the hang-up signal stops the run.
            return
