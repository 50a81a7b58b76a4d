# Sets the results.csv of gpu-check.yaml beside the targets. No cell that is read here comes after one with a comma.
NR == 1 {
  for (i = 1; i <= NF; i++) column[$i] = i
  next
}

$column["status"] == "ok" {
  name = $column["experiment"]
  if (name ~ /ward$/) name = name " " $column["head_dim"]
  ms = $column["p50_ms"] + 0
  time[name, $column["impl"]] = ms
  if ($column["impl"] == "anydim") {
    of_ceiling[name] = $column["peak_fraction"]
  } else if (ms > 0 && (!(name in fastest) || ms < time[name, fastest[name]])) {
    fastest[name] = $column["impl"]
  }
}

function ratio(over, under) { return over > 0 && under > 0 ? over / under : 0 }

function report(name, what, value, target,    best) {
  printf "%-13s %-26s ", name, what
  if (value > 0) printf "%5.2f  %s %.2f", value, (value >= target ? "meets " : "MISSES"), target
  else printf "not measured"
  best = ratio(time[name, fastest[name]], time[name, "anydim"])
  if (best > 0 && what ~ /torch|bandwidth/) printf "   %.2f times the fastest peer, %s", best, fastest[name]
  printf "\n"
}

function speedup(name, peer, target) {
  report(name, "speed over " peer, ratio(time[name, peer], time[name, "anydim"]), target)
}

END {
  print ""
  speedup("forward 64", "torch:flash", 0.95)
  speedup("forward 128", "torch:flash", 0.95)
  speedup("forward 107", "torch:flash", 1.2)
  report("forward 107", "speed over dim 112", ratio(time["forward 112", "anydim"], time["forward 107", "anydim"]), 1 / 1.1)
  speedup("backward 64", "torch:flash", 0.7)
  speedup("backward 128", "torch:flash", 0.7)
  speedup("gemm", "torch", 1.3)
  report("decode", "share of the bandwidth", of_ceiling["decode"] + 0, 0.8)
  report("chain", "share of the bandwidth", of_ceiling["chain"] + 0, 0.8)
}
