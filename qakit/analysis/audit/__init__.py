"""What a reward pays to policies that know nothing. See docs/audit.md."""

from qakit.analysis.audit.audit_reward import audit_reward
from qakit.analysis.audit.policies import HONEST, SEARCHED

__all__ = ["HONEST", "SEARCHED", "audit_reward"]
