# Times one test of R's BayesFactor over the cases in a CSV file, after one warm-up call.
# Usage: Rscript default_tests.R TEST CASES. Prints the seconds taken, then each log Bayes factor.
suppressMessages(library(BayesFactor))
arguments <- commandArgs(trailingOnly = TRUE)
d <- read.csv(arguments[2])
log_bf <- function(result) extractBF(result, logbf = TRUE, onlybf = TRUE)[1]

test <- switch(arguments[1],
  ttest = function(i) ttest.tstat(d$t[i], d$n[i])$bf,
  ttest_one_sided = function(i) ttest.tstat(d$t[i], d$n[i], nullInterval = c(0, Inf))$bf,
  regression = function(i) linearReg.R2stat(d$n[i], 3, d$r[i]^2)$bf,
  anova = function(i) oneWayAOV.Fstat(d$t[i]^2, d$n[i], 3)$bf,
  proportion_logistic = function(i) log_bf(proportionBF(d$k[i], d$n[i], 0.5)),
  contingency = function(i) {
    table <- matrix(c(d$k[i], d$n[i] - d$k[i], 30, 20), 2)
    log_bf(contingencyTableBF(table, sampleType = "jointMulti"))
  }
)
invisible(test(1))
start <- Sys.time()
values <- sapply(seq_len(nrow(d)), test)
cat(sprintf("%.12g", c(as.numeric(Sys.time() - start, units = "secs"), values)))
