// Stands between a copy of the library and the system, to fail its calls and to count what it holds. In that
// copy, cmake/faults.cmake renames malloc to faulty_malloc, and so on; LLVM's and the driver's calls go by.
#ifndef TRIVET_TESTS_C_FAULTS_H
#define TRIVET_TESTS_C_FAULTS_H

#include <stdbool.h>

// A call is known by its stack, and by how often that stack has come up in the trial. So those that are made
// once in a process are failed too.
typedef enum { FAIL_NONE, FAIL_FIRST_NEW_CALL, FAIL_EVERY_NEW_CALL } fault_mode;

void begin_trial(fault_mode mode);
// Fails no more, and tells whether a call has failed in the trial.
bool end_trial(void);
// Whether a call has failed whose failure a host must hear of: no release, and no work in the background.
bool has_failed_needed_call(void);
void forget_failed_calls(void);
void print_stack_of_fault(void);

typedef struct {
  int blocks; // allocated or mapped
  int opencl_objects;
} holdings;

holdings library_holdings(void);

#endif
