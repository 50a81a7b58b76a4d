// Chooses a study's plots, and has gnuplot draw them.
#ifndef LAB_REPORT_PLOTS_H
#define LAB_REPORT_PLOTS_H

#include "analysis/study.h"
#include "base/text.h"

typedef struct drawn_plot {
  char *title;
  char *path; // within the folder of the report
  text_buffer png;
} drawn_plot;

typedef struct plot_set {
  drawn_plot *drawn;
  size_t count;
  text_buffer notes; // sentences on what is missing, and how to get it
} plot_set;

// Writes each plot's script and picture into FOLDER/plots. A missing or failing gnuplot costs only pictures, and leaves
// a note. False, with an error, if a file cannot be written. Free the set either way.
bool plots_draw(const study *whole, const char *folder, plot_set *plots);
void plots_free(plot_set *plots);

#endif
