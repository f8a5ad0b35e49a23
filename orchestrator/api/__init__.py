"""What users import from `orchestrator`. The decorators load no model until something is enqueued."""
