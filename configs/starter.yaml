# The recipe of the starter bundle. Everything not named here is the default.
data:
  name: ACDC (Automated Cardiac Diagnosis Challenge), 80 of its training patients
  credit: Bernard et al. 2018, doi 10.1109/TMI.2018.2837502; contoured by the challenge's clinical experts
  licence: CC BY-NC-SA 4.0, non-commercial use only
  public: true
  test_share: 0.1875  # 15 patients: three from each group
  phantoms: 12
