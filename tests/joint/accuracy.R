# Writes accuracy.csv: riskRegression's AUC and Brier score for the risks that test_predict.py validates.
# Run from the top of the checkout: Rscript tests/joint/accuracy.R
suppressMessages({library(riskRegression); library(prodlim); library(survival)})
export <- "
import sys
from tests.joint.test_predict import DATA, fitted
competing = sys.argv[1] == 'TRUE'
risks = fitted(competing).validate(2, 4, cause='dead' if competing else None).risks.loc[2, 4]
people = DATA.groupby('id').first()
status = people['cause'].map({'alive': 0, 'dead': 1, 'left': 2}) if competing else people['died']
print(risks.assign(time=people['end'] - 2, status=status).to_csv())"
rows <- lapply(c(FALSE, TRUE), function(competing) {
  d <- read.csv(text = system2("python", c("-c", shQuote(export), competing), stdout = TRUE))
  s <- Score(list(d$risk), Hist(time, status) ~ 1, d, times = 4, cause = 1, null.model = FALSE)
  data.frame(competing, auc = s$AUC$score$AUC, auc_se = s$AUC$score$se,
             brier = s$Brier$score$Brier, brier_se = s$Brier$score$se)
})
write.csv(do.call(rbind, rows), "tests/joint/accuracy.csv", row.names = FALSE)
