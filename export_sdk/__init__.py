"""TensorFlow models to verified frozen graphs and Qualcomm DLCs."""
