"""What changed during training, and when. See docs/training.md."""

from qakit.training.trend.trends import trends

__all__ = ["trends"]
