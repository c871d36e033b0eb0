//! A question to another program, asked from a thread of its own, so that no answer holds up the
//! sample for longer than its deadline.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

pub struct Errand<Question, Answer> {
    questions: Sender<Question>,
    answers: Receiver<Answer>,
    is_out: bool,
    is_awaited: bool,
    late: Option<Answer>,
}

impl<Question: Send + 'static, Answer: Send + 'static> Errand<Question, Answer> {
    pub fn new(mut run: impl FnMut(Question) -> Answer + Send + 'static) -> Self {
        let ((questions, asked), (answered, answers)) = (mpsc::channel(), mpsc::channel());
        thread::spawn(move || asked.iter().try_for_each(|question| answered.send(run(question))));
        Self { questions, answers, is_out: false, is_awaited: false, late: None }
    }

    /// Does nothing while an earlier question is unanswered, so at most one is ever out.
    pub fn send(&mut self, question: Question) {
        self.late = self.answers.try_recv().ok();
        if !self.is_out || self.late.is_some() {
            self.is_out = self.questions.send(question).is_ok();
            self.is_awaited = self.is_out;
        }
    }

    /// The answer to the question before, if that came after its deadline. A source that is always
    /// slow then lags by a sample, which is better than nothing.
    pub fn late(&mut self) -> Option<Answer> {
        self.late.take()
    }

    /// The answer to the question just sent, if it comes in time.
    pub fn wait(&mut self, deadline: Instant) -> Option<Answer> {
        std::mem::take(&mut self.is_awaited).then_some(())?;
        let answer = self.answers.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        self.is_out = answer.is_err();
        answer.ok()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_stuck_question_blocks_nothing_and_its_late_answer_is_kept_apart() {
        let (release, released) = mpsc::channel();
        let mut errand = Errand::new(move |number: u32| released.recv().map(|()| number).ok());
        let far = || Instant::now() + Duration::from_secs(60);
        errand.send(1);
        assert_eq!(errand.wait(Instant::now()), None);
        errand.send(2);
        assert_eq!(errand.wait(far()), None);

        (0..2).for_each(|_| release.send(()).unwrap());
        let mut ask = || {
            errand.send(3);
            errand.wait(far())
        };
        assert_eq!(std::iter::repeat_with(&mut ask).flatten().next(), Some(Some(3)));
        assert_eq!(errand.late(), Some(Some(1)));
    }
}
