// Compiles only if rocprofiler-sdk's headers agree with crates/counters/src/rocprofiler/api.rs.
#include <rocprofiler-sdk/agent.h>
#include <rocprofiler-sdk/counters.h>
#include <rocprofiler-sdk/dispatch_counting_service.h>
#include <rocprofiler-sdk/registration.h>
#include <stddef.h>

#define IS(expression, value) _Static_assert((expression) == (value), #expression)
#define AT(type, field, offset) IS(offsetof(rocprofiler_##type##_t, field), offset)

IS(ROCPROFILER_AGENT_INFO_VERSION_0, 1);
IS(ROCPROFILER_COUNTER_INFO_VERSION_0, 1);
IS(ROCPROFILER_AGENT_TYPE_GPU, 2);

AT(agent_v0, id, 8);
AT(agent_v0, type, 16);
AT(agent_v0, location_id, 108);
AT(agent_v0, domain, 112);
AT(agent_v0, name, 248);
AT(agent_v0, product_name, 264);
IS(sizeof(rocprofiler_agent_v0_t) >= 296, 1);

AT(counter_info_v0, name, 8);
AT(counter_info_v0, description, 16);
AT(counter_info_v0, expression, 32);
IS(sizeof(rocprofiler_counter_info_v0_t), 48);

AT(dispatch_counting_service_data, start_timestamp, 24);
AT(dispatch_counting_service_data, end_timestamp, 32);
IS(sizeof(rocprofiler_dispatch_counting_service_data_t), 168);

AT(record_counter, id, 0);
AT(record_counter, counter_value, 8);
IS(sizeof(rocprofiler_record_counter_t), 40);

AT(tool_configure_result, initialize, 8);
AT(tool_configure_result, finalize, 16);
IS(sizeof(rocprofiler_tool_configure_result_t), 32);
