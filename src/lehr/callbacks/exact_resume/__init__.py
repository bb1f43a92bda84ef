"""One callback that makes any Lightning run resume bit for bit. docs/exact-resume.md says what it covers."""

from lehr.callbacks.exact_resume.callback import STATE_KEY, ExactResume, Stopped

__all__ = ["STATE_KEY", "ExactResume", "Stopped"]
