# Runs R's bridgesampling, with its defaults, on each set of draws in a folder, after one warm-up.
# Usage: Rscript bridge.R MODEL FOLDER SETS COLUMNS
# Prints the median seconds, then each log evidence.
suppressMessages(library(bridgesampling))
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(file.path(arguments[2], "data.csv"), header = FALSE))
y <- table[, 1]
x <- table[, -1, drop = FALSE]
sets <- as.integer(arguments[3])
columns <- as.integer(arguments[4])
path <- file.path(arguments[2], "draws.bin")
draws <- matrix(readBin(path, "double", file.size(path) / 8), ncol = columns, byrow = TRUE,
                dimnames = list(NULL, paste0("p", seq_len(columns))))
lower <- setNames(rep(-Inf, ncol(draws)), colnames(draws))
upper <- -lower

log_posterior <- switch(arguments[1],
  forgetting = {
    lower[] <- 0
    upper[] <- 1.5
    function(p, data) {
      rate <- p[1] * exp(-p[2] * x)
      rate[rate >= 1] <- 1 - 1e-5
      sum(dbinom(y, 100, rate, log = TRUE)) - 2 * log(1.5)
    }
  },
  logistic = function(p, data) {
    sum(plogis((2 * y - 1) * (x %*% p), log.p = TRUE)) + sum(dnorm(p, 0, 10, log = TRUE))
  },
  regression = {
    lower[1] <- 0
    function(p, data) {
      sum(dnorm(y, x %*% p[-1], p[1]^-0.5, log = TRUE)) + dgamma(p[1], 3, 3, log = TRUE) +
        sum(dnorm(p[-1], 0, 2 * p[1]^-0.5, log = TRUE))
    }
  }
)

run <- function(set) {
  own <- draws[(set - 1) * nrow(draws) / sets + seq_len(nrow(draws) / sets), ]
  start <- Sys.time()
  found <- bridge_sampler(own, log_posterior = log_posterior, data = NULL, lb = lower, ub = upper,
                          silent = TRUE)
  c(as.numeric(Sys.time() - start, units = "secs"), found$logml)
}
set.seed(1)
invisible(run(1))
results <- sapply(seq_len(sets), run)
cat(sprintf("%.12g", c(median(results[1, ]), results[2, ])))
