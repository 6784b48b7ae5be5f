from support.scanning import (  # noqa: F401
    flow_model,
    get_status,
    run_scan,
    simulate_day,
    trace_model,
    trained_models,
    write_log,
)
