// The words that a spec's plots may use. A plot is an object:
//
//   file    the name, without ".png"
//   y       a metric
//   x       an axis; without one, each case gets a bar for each implementation. A roofline has none
//   title   optional, like all below
//   log     one of PLOT_LOGS. An x axis whose values grow geometrically is logarithmic anyway
//   style   one of PLOT_STYLES; by default lines with a noise band, or bars if x is not a number
//   series  an axis whose values share a panel; each value of any other axis that varies gets a panel of its own
//   where   {axis or "workload": value or [values]}: which cases are drawn
#ifndef LAB_REPORT_PLOT_NAMES_H
#define LAB_REPORT_PLOT_NAMES_H

// Each ends with NULL.
extern const char *const PLOT_LOGS[];   // x, y, xy
extern const char *const PLOT_STYLES[]; // lines, errorbars, bars

// The `index`th metric, then NULL: latency, tflops, bandwidth, tokens_per_s, speedup, host_speedup, device_speedup (a
// GPU over the CPU), memory, memory_saved, kernel (which one ran), roofline.
const char *plot_metric_name(int index);

#endif
