"""What changed during training, and when. See docs/trends.md."""

from qakit.training.trend.trends import trends

__all__ = ["trends"]
