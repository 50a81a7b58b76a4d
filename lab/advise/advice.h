// Measures the alternatives of a survey, and says which are worth having. docs/advise.md describes the result.
#ifndef LAB_ADVISE_ADVICE_H
#define LAB_ADVISE_ADVICE_H

#include "advise/survey.h"

// After survey_measure: the "phases" of advice.json, as a new array.
json_t *advice_find(const survey *plan, meter *gauge);

#endif
