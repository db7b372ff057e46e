"""Which exceptions in flight will end the program, and which of their messages it would print."""

import pytest

from flightrec.agent.faults.exception_fate import Fate, fate_in_caller, fate_in_clean_up, fate_in_library

TYPES = ("ConnectionError", "OSError", "Exception", "BaseException")
PRINTED = Fate.PRINTED
SILENCED = Fate.SILENCED
HANDLED = Fate.HANDLED


def fate_at_here(predict, source):
    """Returns the fate that `predict` gives to a ConnectionError at the line that calls `here()`."""
    (line,) = [number for number, text in enumerate(source.splitlines(), 1) if "here()" in text]
    return predict(source.encode(), line, TYPES)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("try: f()\nfinally: here()", PRINTED),
        ("try: f()\nexcept E: here(); raise", PRINTED),
        ("try: f()\nexcept E as e: here(); raise F from e", PRINTED),
        ("x = 1\nwith here():\n    f()", PRINTED),
        ("try: f()\nfinally:\n  try: here()\n  except OSError: pass", PRINTED),
        ("try: f()\nexcept E:\n  for x in y:\n    here()\n    break\n  raise", PRINTED),
        ("try:\n  try: f()\n  finally: here()\nexcept KeyError: pass", PRINTED),
        ("try: f()\nexcept E: here(); sys.exit(1)", SILENCED),
        ("try: f()\nexcept E: here(); raise F from None", SILENCED),
        ("try: f()\nexcept E: here()", HANDLED),
        ("try: f()\nexcept E:\n  if n < 3:\n    here()\n    continue\n  raise", HANDLED),
        ("try: f()\nexcept E:\n  here()\n  if n < 3: return again()\n  raise", HANDLED),
        ("try: f()\nexcept E:\n  for n in r:\n    here()\n    try: return f()\n    except E: pass\n  raise", HANDLED),
        ("try: f()\nfinally:\n  here()\n  return", HANDLED),
        ("try:\n  try: f()\n  finally: here()\nexcept OSError: pass", HANDLED),
        ("try: f()\nexcept E:\n  try: g()\n  finally: here()", HANDLED),
        ("x = 1\nhere()", HANDLED),
        ("not python\nhere()(", HANDLED),
    ],
)
def test_in_the_frame_that_has_it(source, expected):
    assert fate_at_here(fate_in_clean_up, source) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("here()", PRINTED),
        ("try: here()\nexcept KeyboardInterrupt: pass", PRINTED),
        ("try: here()\nexcept Exception: log(); raise", PRINTED),
        ("try:\n  def f(): here()\nexcept Exception: pass", PRINTED),
        ("try: here()\nexcept OSError: raise F from None", SILENCED),
        ("try: here()\nexcept (KeyError, OSError): sleep(1)", HANDLED),
        ("try: here()\nexcept RETRYABLE: sleep(1)", HANDLED),
        ("with contextlib.suppress(OSError):\n  here()", HANDLED),
        ("with contextlib.suppress(KeyError):\n  here()", PRINTED),
        ("with open(p) as f, self._lock, torch.no_grad():\n  here()", PRINTED),
        ("with torch.no_grad(), hide():\n  here()", SILENCED),
        ("for attempt in Retrying():\n  with attempt:\n    here()", HANDLED),
    ],
)
def test_in_a_caller(source, expected):
    assert fate_at_here(fate_in_caller, source) is expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("while True:\n  try: here()\n  except BaseException: note()", HANDLED),
        ("while True:\n  try: here()\n  except BaseException: note(); raise", PRINTED),
        ("while True:\n  try: here()\n  except (StopIteration, _TunerExit): break", PRINTED),
        ("try:\n  while True: here()\nexcept Exception: report()", SILENCED),
        ("try: here()\nexcept Exception: report()", SILENCED),
        ("with self._recreate_cm():\n  here()", SILENCED),
    ],
)
def test_in_a_library(source, expected):
    assert fate_at_here(fate_in_library, source) is expected
