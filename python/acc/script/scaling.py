"""Loss scaling for --mixed-precision fp16, in a script that has no GradScaler.

The script does not expect a step to be skipped. So a call whose gradients overflow changes no
tensor, and runs again with a smaller scale.
"""

import weakref

SCRIPTS_SCALERS: "weakref.WeakSet[object]" = weakref.WeakSet()
"""The GradScalers that are enabled. While there is one, acc scales nothing."""

SCALE_INPUT = "loss_scale"
OVERFLOW_RESULT = "overflowed"
SMALLEST = 1.0
"""At this scale a call takes effect whatever its gradients are, as it would in PyTorch."""
_FIRST, _LARGEST = 2.0**16, 2.0**24
_CALLS_TO_GROW = 2000


class LossScale:
    def __init__(self) -> None:
        self.value = self._last_good = _FIRST
        self._good_calls = 0

    def asks_to_repeat(self, overflowed: bool) -> bool:
        """Takes the outcome of a call at `value`."""
        if overflowed and self.value > SMALLEST:
            self.value, self._good_calls = self.value / 2, 0
            return True
        if overflowed:  # The scale was not to blame.
            self.value = self._last_good
            return False
        self._last_good = self.value
        self._good_calls += 1
        if self._good_calls % _CALLS_TO_GROW == 0:
            self.value = min(2 * self.value, _LARGEST)
        return False
