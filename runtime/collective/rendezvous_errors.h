// The errors of a failed rendezvous. Each names the collective, its source line and the device that is at
// fault.
#ifndef TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_ERRORS_H
#define TRIVET_RUNTIME_COLLECTIVE_RENDEZVOUS_ERRORS_H

#include "device/transport.h"

// `first_device` failed first, with `cause`, and need not be the missing one.
TV_MUST_USE tv_status *tv_peer_failed(const tv_collective_instance *instance, int device, int first_device,
                                      const tv_status *cause);
TV_MUST_USE tv_status *tv_peer_finished(const tv_collective_instance *instance, int device);
TV_MUST_USE tv_status *tv_peer_waits_elsewhere(const tv_collective_instance *instance, int device,
                                               const tv_collective_instance *theirs);
TV_MUST_USE tv_status *tv_peer_never_started(const tv_collective_instance *instance, int device,
                                             int launch_id, int64_t milliseconds);
TV_MUST_USE tv_status *tv_peer_lacks_inputs(const tv_collective_instance *instance, int device,
                                            int64_t milliseconds);
// Succeeds if two devices at one rendezvous agree on the collective's kind, group and shapes.
TV_MUST_USE tv_status *tv_compare_collectives(const tv_collective_instance *instance, int device,
                                              const tv_collective_instance *theirs, int their_device);

#endif
