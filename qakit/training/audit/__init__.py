"""What a reward pays to policies that know nothing. See docs/rewards.md."""

from qakit.training.audit.audit_reward import audit_reward, audit_without_calls
from qakit.training.audit.policies import HONEST, SEARCHED

__all__ = ["HONEST", "SEARCHED", "audit_reward", "audit_without_calls"]
