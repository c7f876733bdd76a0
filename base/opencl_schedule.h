// Which kind of device OpenCL kernels are shaped for: the values of the option `opencl_schedule`.
#ifndef TRIVET_BASE_OPENCL_SCHEDULE_H
#define TRIVET_BASE_OPENCL_SCHEDULE_H

typedef enum {
  TV_OPENCL_SCHEDULE_AUTO, // asks the device
  TV_OPENCL_SCHEDULE_CPU,
  TV_OPENCL_SCHEDULE_GPU,
  TV_OPENCL_SCHEDULE_H100,
  TV_OPENCL_SCHEDULE_RADEON,
  TV_OPENCL_SCHEDULE_INSTINCT,
  TV_OPENCL_SCHEDULE_ARC,
  TV_OPENCL_SCHEDULE_IRIS_XE,
  TV_OPENCL_SCHEDULE_COUNT,
  TV_OPENCL_FIRST_PROFILE = TV_OPENCL_SCHEDULE_H100
} tv_opencl_schedule;

// In that order.
#define TV_OPENCL_SCHEDULE_NAMES "auto, cpu, gpu, h100, radeon, instinct, arc, iris_xe"

#endif
