"""The page that `qakit report` writes."""

from qakit.views.reporting.page import check_target, is_training, write_report

__all__ = ["check_target", "is_training", "write_report"]
