#include "compiler/verify_stage.h"

#include "compiler/ir/verify.h"

tv_status *tv_verify_stage(const tv_planning *planning, tv_form form) {
  return form <= TV_FORM_CORE ? tv_verify_module(planning->module) : NULL;
}
