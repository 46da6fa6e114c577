"""Plain facts about a transcript, read without a model. See docs/failures.md."""

from qakit.failures.symptoms.flags import SYMPTOMS, search_progress, symptom_flags, symptom_lists

__all__ = ["SYMPTOMS", "search_progress", "symptom_flags", "symptom_lists"]
