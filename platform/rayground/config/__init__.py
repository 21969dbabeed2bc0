"""The one typed config tree. A recipe is this tree as YAML, and any key can be overridden."""

from rayground.config.jobs import IngestConfig, LabelConfig, ServeConfig
from rayground.config.models import EngineOptions, InferenceConfig, Role, TeacherConfig
from rayground.config.stages import StageConfig, StageName
from rayground.config.tree import Config

__all__ = [
    "Config",
    "EngineOptions",
    "InferenceConfig",
    "IngestConfig",
    "LabelConfig",
    "Role",
    "ServeConfig",
    "StageConfig",
    "StageName",
    "TeacherConfig",
]
